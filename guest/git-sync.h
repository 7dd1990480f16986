/* The applet that keeps one of the guest's git folders in step with the host's repository.
 * wire/git-sync.h describes what it reads and prints. */
#pragma once

int applet_git_sync(int argc, char **argv);
