"""What is done on a gang's turn: start it, preempt for it, repair it, grow it or stop it.

Actions keep no state of their own. Each is given the stores that it needs, changes a gang only
through the gang's methods, and returns an outcome from `pending/outcomes.py`. None wakes a gang.

Every change to a gang's bookings goes through the `Bookkeeper`, which recounts the bills, the
census and the booking table that such a change makes stale, and collects the pass's decisions.
"""
