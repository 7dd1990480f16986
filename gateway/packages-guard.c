#include "gateway/packages-guard.h"

HttpResponse *packages_guard_serve(Exchange *exchange, HttpRequest *request)
{
    gboolean is_download =
        (g_str_equal(request->method, "GET") || g_str_equal(request->method, "HEAD")) &&
        !request->body && !request->websocket;
    if (!is_download)
        return exchange_refuse(exchange, denial_new(NULL, "a registry serves only downloads here"));
    return exchange_fetch(exchange, request);
}
