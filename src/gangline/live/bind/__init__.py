"""Carries out `Bind` decisions: prepares all of a gang's pods, and then binds them.

The engine has booked the room already. `PreBinder` first sees to volumes, keeper pods and
ResourceClaims, and `Binder` then posts the bindings. A pod known to be unbound goes back to the
engine as `BindFailed`. If the outcome is unknown, the booking stands and the pod watch settles it.

The package keeps the binds that are under way, and the keeper pods. The scheduler passes on every
pod event to keep those current, and a sweep deletes keepers whose card has no sharers left.
"""
