"""The process in which a trial runs. It is launched; nothing else imports it."""
