"""The driver, its replicas, and the policy for what runs next."""
