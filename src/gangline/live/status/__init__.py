"""Shows on the cluster's objects where gangs and queues stand: status, annotations and events.

The writers compare what an object shows with what it should, and send the difference. They share
one rate limit, which yields to binds.

The package keeps what was last said about each waiting gang. A decision or a changed gang makes
that stale, and the scheduler then calls `StatusWriter.review`. Numbers in a reason drift with no
such event, so waiting gangs also take turns to be recounted, and a child process estimates start
times while the loop is quiet. Queue status is marked stale after every pass.
"""
