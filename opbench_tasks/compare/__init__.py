"""Times two targets side by side until each case has a verdict. Needs no store and no server."""
