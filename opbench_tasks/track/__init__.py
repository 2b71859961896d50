"""What a track keeps from night to night: series, last good builds, suspects and alerts."""
