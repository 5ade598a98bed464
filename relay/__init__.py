"""The Hookway relay: public URLs in front of daemons that connect outbound."""
