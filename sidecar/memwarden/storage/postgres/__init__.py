"""The PostgreSQL store. Each operation is one SQL function, so one round trip."""
