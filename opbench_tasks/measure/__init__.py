"""Times cases in probes. Nothing here knows of the store, the settings file or Prefect."""
