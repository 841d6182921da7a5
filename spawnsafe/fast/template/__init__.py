"""The warm fork server that workers are forked from, on Linux."""
