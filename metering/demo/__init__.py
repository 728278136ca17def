"""A made-up business to try the product on.

What always holds: the demo writes only to a folder that was empty, and takes no setting from the working directory or
the environment; its history is priced and posted by the same code as real usage; and it says that it is made up.
"""
