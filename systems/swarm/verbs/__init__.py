"""What each verb of the board does, as a function of a transaction or a view.

They join the pure rules to the storage. `TaskBoard` runs one per transaction, a worker several.
"""
