/* The places from which a file gets run, or trusted, without anybody asking for it again. */
#include "images/delta/inspect-private.h"

#include <fnmatch.h>

#define SERVICE "service"
#define SCHEDULE "scheduled job"
#define SHELL "shell start-up"
#define ACCESS "account or login"
#define LOADER "loaded into other programs"
#define TOOL "tool's settings or hooks"
#define TRUST "trusted keys"
#define COMMAND "command on PATH"

/* A "*" spans slashes. "~" is any home folder. */
static const struct {
    const char *risk;
    const char *patterns;
} places[] = {
    {SERVICE, "/etc/systemd/* /usr/lib/systemd/* /usr/local/lib/systemd/* /etc/init.d/* "
              "/etc/rc?.d/* /etc/rc.local /etc/udev/* /usr/lib/udev/* /etc/tmpfiles.d/* "
              "/usr/lib/tmpfiles.d/* /etc/modprobe.d/* /etc/modules* /etc/sysctl* "
              "~/.config/systemd/* ~/.local/share/systemd/* ~/.config/autostart/*"},
    {SCHEDULE, "/etc/cron* /etc/anacrontab /var/spool/cron/*"},
    {SHELL, "/etc/profile /etc/profile.d/* /etc/bash.bashrc /etc/bash_completion* /etc/zsh/* "
            "/etc/fish/* /etc/environment* /etc/skel/* ~/.bashrc ~/.bash_profile ~/.bash_login "
            "~/.bash_logout ~/.bash_aliases ~/.bash_completion ~/.profile ~/.zshrc ~/.zshenv "
            "~/.zprofile ~/.zlogin ~/.config/fish/*"},
    {ACCESS, "/etc/passwd /etc/shadow /etc/group /etc/sudo* /etc/pam.d/* /etc/security/* "
             "/etc/ssh/* /etc/nsswitch.conf ~/.ssh/authorized_keys* ~/.ssh/config ~/.ssh/rc"},
    {LOADER, "/etc/ld.so.preload /etc/ld.so.conf* *-packages/*.pth */sitecustomize.py "
             "*/usercustomize.py ~/.node_modules/*"},
    {TOOL, "/etc/apt/apt.conf* /etc/apt/sources.list* /etc/dpkg/* /etc/gitconfig /etc/npmrc "
           "/etc/pip.conf /etc/xdg/* ~/.gitconfig ~/.config/git/* ~/.npmrc ~/.config/pip/* "
           "~/.pip/* ~/.config/uv/* ~/.config/pnpm/* ~/.cargo/config* ~/.vimrc ~/.config/nvim/* "
           "~/.claude/settings* ~/.codex/config.toml"},
    {TRUST, "/usr/local/share/ca-certificates/* /etc/ssl/certs/* /etc/apt/trusted.gpg* "
            "/usr/share/keyrings/*"},
    {COMMAND, "/usr/local/bin/* /usr/local/sbin/* ~/.local/bin/* ~/bin/*"},
};

const char *risk_of(const char *path, mode_t mode)
{
    static GStrv patterns[G_N_ELEMENTS(places)];
    if (S_ISDIR(mode))
        return NULL;
    if (S_ISREG(mode) && (mode & (S_ISUID | S_ISGID)))
        return "setuid or setgid";
    if (S_ISBLK(mode) || S_ISCHR(mode))
        return "device";

    g_autofree char *in_roots_home =
        g_str_has_prefix(path, "/root/") ? g_strconcat("~", path + strlen("/root"), NULL) : NULL;
    for (gsize i = 0; i < G_N_ELEMENTS(places); i++) {
        if (!patterns[i])
            patterns[i] = g_strsplit(places[i].patterns, " ", -1);
        for (char **pattern = patterns[i]; *pattern; pattern++) {
            if (fnmatch(*pattern, in_roots_home ? in_roots_home : path, 0) == 0)
                return places[i].risk;
        }
    }
    return NULL;
}
