from patchbay._ops.dialogue import CancelledError, Dialogue


class Watcher(Dialogue):
    """Notes all that it is told and asked. Cancels once `cancel_when(label, done)` holds."""

    def __init__(self, consents=False, cancel_when=lambda label, done: False):
        self.consents, self.cancel_when = consents, cancel_when
        self.steps, self.questions = [], []

    def progress(self, label, done=0, total=None):
        self.steps.append((label, done, total))
        if self.cancel_when(label, done):
            raise CancelledError

    def confirm(self, question, details):
        self.questions.append("\n".join([question, *details]))
        return self.consents
