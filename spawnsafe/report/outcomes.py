"""What fix mode does with a culprit, from best to worst."""

CARRIED = "carried"
LEFT_BEHIND = "left behind"
REFUSED = "refused"

BEST_TO_WORST = (CARRIED, LEFT_BEHIND, REFUSED)
