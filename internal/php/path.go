package php

import (
	"path"
	"strings"
)

// FrontController is the script that frameworks route everything through.
const FrontController = "/index.php"

func clean(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	return path.Clean(p)
}

// CleanPath returns a decoded path without dot segments, doubled or trailing
// slashes, or a front controller before its route.
func CleanPath(p string) string {
	p = clean(p)
	if n := len(FrontController); len(p) > n && strings.EqualFold(p[:n+1], FrontController+"/") {
		return p[n:]
	}
	return p
}

// AppendSpellings appends the clean, lower-case paths that can run the same
// script as p, starting with p itself.
func AppendSpellings(to []string, p string) []string {
	p = strings.ToLower(clean(p))
	to = append(to, p)
	// Caddy ends the script's name at the first .php, even in /a.phpx.php.
	name, info, isScript := strings.Cut(p, ".php")
	if !isScript || info != "" && info[0] != '/' && !strings.HasSuffix(info, ".php") {
		if p == "/" {
			return append(to, FrontController)
		}
		return append(to, p+FrontController, FrontController+p)
	}
	script := p[:len(name)+len(".php")]
	if info != "" {
		to = append(to, script)
	}
	// /shop/index.php/pay is /shop/pay, and /shop/index.php is /shop.
	if dir, isIndex := strings.CutSuffix(script, FrontController); isIndex {
		to = append(to, path.Join("/", dir, info))
	}
	return to
}
