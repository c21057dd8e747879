"""What happens around every call: listeners, admission, dispatch and telemetry."""
