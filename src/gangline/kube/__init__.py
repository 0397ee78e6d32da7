"""Private. The Kubernetes transport: credentials, requests and watches."""
