"""What the tests of SDKs share."""
