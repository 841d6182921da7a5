"""What a re-imported script and its modules lack, compared with a forked worker."""
