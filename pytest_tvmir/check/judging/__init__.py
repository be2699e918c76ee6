"""Compare outputs with the expected ones, allowing for tolerance, rounding and ties."""
