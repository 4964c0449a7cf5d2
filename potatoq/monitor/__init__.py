"""What an operator can see and do. `app.monitor` is the way in, for the commands and the dashboard too."""
