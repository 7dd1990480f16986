AC_INIT([vmctl], [0.1.0])
AC_CONFIG_SRCDIR([vmctl/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl Autoconf removes core dumps with "rm -f core ...", which fails on the folder of that name.
rm() {
  case "$[]1 $[]2" in
    "-f core") shift 2; command rm -f "$[]@" ;;
    *) command rm "$[]@" ;;
  esac
}

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AM_PROG_AR
AC_PROG_RANLIB

PKG_CHECK_MODULES([BASE], [glib-2.0 >= 2.74 jansson >= 2.14])

PKG_CHECK_MODULES([SECCOMP], [libseccomp])

PKG_CHECK_MODULES([NCURSES], [ncursesw])

PKG_CHECK_MODULES([NFTABLES], [libnftables])
PKG_CHECK_MODULES([GATEWAY], [gnutls >= 3.7 libnghttp2 zlib])
AC_CHECK_LIB([http_parser], [http_parser_execute], [GATEWAY_LIBS="$GATEWAY_LIBS -lhttp_parser"],
  [AC_MSG_ERROR([http-parser is missing; install libhttp-parser-dev])])
GATEWAY_LIBS="$GATEWAY_LIBS -lresolv"
PKG_CHECK_MODULES([YAJL], [yajl >= 2])

PKG_CHECK_MODULES([UNPACK], [libarchive ext2fs com_err])

PKG_CHECK_MODULES([GUESTFS], [libguestfs])

AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers], [build the host's code with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
  [SANITIZE_FLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all"])
AC_SUBST([SANITIZE_FLAGS])

dnl A new warning from a compiler that the tests never meet must not stop a user's build.
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[
#if __GNUC__ != 12 && __GNUC__ != 14
#error not the compiler of Debian 12 or 13
#endif
]])], [WERROR_FLAG=-Werror])
AC_SUBST([WERROR_FLAG])

HARDENING_FLAGS="-fstack-protector-strong -fstack-clash-protection -fcf-protection"
HARDENING_FLAGS="$HARDENING_FLAGS -Wformat-security"
dnl Fortified functions need optimisation, hide faults from ASan, and may be chosen already.
AS_IF([test "$enable_sanitizers" != yes],
  [AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[
#if !defined __OPTIMIZE__ || defined _FORTIFY_SOURCE
#error leave it
#endif
]])], [HARDENING_FLAGS="$HARDENING_FLAGS -D_FORTIFY_SOURCE=3"])])
AC_SUBST([HARDENING_FLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
