"""What the tests share: small models, and a conversion that is checked from outside."""
