"""Times cases in probe processes, without using the store, the settings file or Prefect."""
