"""What runs inside a wheel, where neither edgekit nor its dependencies are installed."""
