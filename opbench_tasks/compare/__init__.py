"""Times two targets side by side until each case has a verdict, without a store or a server."""
