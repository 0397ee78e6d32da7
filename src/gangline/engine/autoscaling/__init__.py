"""Which gangs lack only nodes, and which nodes must stay. It keeps nothing, and changes nothing.

`requests` says whom new nodes would serve. A live cluster's autoscaler chooses those nodes, and
`sizing` does so for a simulated one.
"""
