"""The machine: files, locks, processes, tmux and the sandbox."""
