"""The probe's side of the pipe. Each module answers its namesake in `messages`."""
