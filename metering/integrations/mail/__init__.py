"""Mails invoices and credit notes to their customers, and keeps a record of each attempt.

What always holds: only a request to send talks to the mail server, with no transaction open and within a time limit;
an attempt is recorded before its message leaves, so two senders never make the same one; a message has one recipient,
and no header holds a customer's text but that address; and no message or record holds the server's password.
"""
