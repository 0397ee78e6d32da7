"""The objects by which autoscalers are asked for nodes, and told to keep some. It keeps nothing.

An autoscaler reads only pods' specs. `templates` writes all that the engine knows of some pods as
specs, and `requests` wraps those in placeholder pods or a ProvisioningRequest.
"""
