"""The probe's request handlers. Each module answers the module of the same name in `messages`."""
