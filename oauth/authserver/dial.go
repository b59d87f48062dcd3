package authserver

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/public"
)

// proxiedOrigins returns the transport of Config.DocumentProxy, under the origin
// of each host that it is for.
func proxiedOrigins(cfg *Config, f *faults.List) map[string]http.RoundTripper {
	if cfg.DocumentProxy == "" {
		f.AddIf(len(cfg.DocumentProxyHosts) > 0, "DocumentProxy", "it is empty, so DocumentProxyHosts has no effect; set the proxy's URL")
		return nil
	}
	proxy, err := url.Parse(cfg.DocumentProxy)
	f.AddIf(err != nil || proxy.Hostname() == "" || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, proxy.Scheme),
		"DocumentProxy", "it is not a proxy's URL; write it like http://proxy.internal:3128") // not quoted, since it may have a password
	f.AddIf(len(cfg.DocumentProxyHosts) == 0, "DocumentProxyHosts", "it is empty; list the hosts whose documents may be fetched through DocumentProxy")
	f.AddIf(cfg.DisableClientDocuments && !cfg.PrivateKeyJWT && cfg.Enterprise == nil, "DocumentProxy", "it has no effect with DisableClientDocuments; remove one of them")
	transport := public.Unguarded((&net.Dialer{Timeout: fetchTimeout}).DialContext)
	transport.Proxy = http.ProxyURL(proxy)
	origins := make(map[string]http.RoundTripper)
	for i, host := range cfg.DocumentProxyHosts {
		if u, err := url.Parse("https://" + host); err != nil || u.Host != host || !hasPlainHost(u) {
			f.Add(fmt.Sprintf("DocumentProxyHosts[%d]", i), "%q is not a host; write it like \"claude.ai\", with no scheme, path or wildcard", host)
		} else {
			origins[address.Origin(u)] = transport
		}
	}
	return origins
}
