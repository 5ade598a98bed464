type: inbox
credential: mail
host: imap.gmail.com
mailbox: Invoices
