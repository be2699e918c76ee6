"""Cases that no user wrote. Each mode owns its flags."""
