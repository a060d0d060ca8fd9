"""The actions of the patch list, each with the reason why it cannot act just now, if there is one."""
