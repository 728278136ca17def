"""Where the books meet other people's: providers' statements come in, and accounting files and Stripe invoices go out.

What always holds: the parts of a gap add up to it exactly; whatever is handed over adds up to the invoices' totals; and
every step can be repeated without booking or sending anything twice.
"""
