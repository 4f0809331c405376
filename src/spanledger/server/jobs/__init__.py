"""One module for each kind of work on a timer: see `server.timers`."""
