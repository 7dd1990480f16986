/* The guest program's services, which the host runs as WIRE_GUEST_PROGRAM NAME ARGUMENT...
 * Each is a main(): argv[0] is its name, and it returns the exit status. */
#pragma once

int applet_pack(int argc, char **argv);
int applet_unpack(int argc, char **argv);
int applet_share_replay(int argc, char **argv);
int applet_await_systemd(int argc, char **argv);
int applet_run_skipped_scripts(int argc, char **argv);
int applet_script_shell(int argc, char **argv);
int applet_shell(int argc, char **argv);
