"""What a track remembers from night to night: its series, their last good builds, its alerts."""
