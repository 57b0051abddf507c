package policy

import (
	"slices"
	"strings"

	"github.com/idemlock/idemlock/internal/glob"
	"github.com/idemlock/idemlock/internal/php"
)

// Cookies that scripts and edge servers change between two clicks, and that no
// application takes for an identity.
var analyticsCookies = []string{
	"_ga", "_ga_*", "_gid", "_gat", "_gat_*", "_gac_*", "_gcl_*", "_dc_gtm_*", "__utm*", "__gads", "__gpi", "_fbp", "_fbc",
	"_hj*", "_clck", "_clsk", "_uetsid", "_uetvid", "_pk_*", "_ym_*", "_ttp", "_tt_enable_cookie", "ttcsid*", "_pin_unauth",
	"_rdt_uuid", "_scid", "_dd_s", "__hstc", "__hssc", "__hssrc", "hubspotutk", "ajs_anonymous_id", "AMP_*", "amplitude_id*",
	"mp_*_mixpanel", "ph_*_posthog", "_sp_id.*", "_sp_ses.*", "sbjs_*", "tk_ai", "tk_qs", "__kla_id",
	"Hm_lvt_*", "Hm_lpvt_*", "HMACCOUNT", "CNZZDATA*", "UM_distinctid", "__cf_bm", "AWSALB", "AWSALBCORS", "AWSALBTG*",
}

// Lower-case names of cookies that hold a session or a login.
var sessionCookies = []string{
	"*sessid", "*sessionid", "*session_id", "*session-id", "session", "*_session", "*-session", "sess", "sid", "*_sid", "*.sid",
	"wordpress_logged_in_*", "wordpress_sec_*", "wp_woocommerce_session_*", "remember_web_*", "*auth_token", "*access_token",
	"oscsid", "zenid", "ecs_id", "ecscp_id", "prestashop-*", "moodlesession*", "cakephp", "frontend", "symfony", "_identity*",
}

// Words that mark such a cookie only if its value is long enough to be a secret:
// logged_in=yes tells no two people apart.
var sessionWords = []string{"sess", "login", "logged", "auth", "token", "jwt", "remember"}

const minSecret = 16

// Names, without "X-" and dashes, of headers that hold a login.
var loginHeaders = []string{
	"*authorization", "*authtoken", "*accesstoken", "*usertoken", "*logintoken", "*idtoken", "*sessiontoken", "*sessionkey",
	"*session", "*sessionid", "*sessid", "*userid", "*useruuid", "*username", "*useremail",
	"token", "auth", "uid", "user", "authuser", "remoteuser", "forwardeduser", "authrequestuser", "webauthuser",
}

var identityWords = []string{"auth", "token", "key", "sess", "user", "uid", "account", "tenant"}

// Values that every guest can have.
var blankValues = []string{"", "0", "-1", "null", "nil", "none", "undefined", "guest", "anonymous", "deleted", "true", "false", "yes", "no", "bearer", `""`}

func containsAny(s string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(s, word) })
}

func isBlank(value string) bool {
	return len(value) < 20 && slices.Contains(blankValues, strings.TrimPrefix(php.Lower(value), "bearer "))
}

func isAnalytics(cookie string) bool { return glob.Any(analyticsCookies, cookie) }

func isLoginCookie(name, value string) bool {
	name = strings.TrimPrefix(strings.TrimPrefix(php.Lower(name), "__host-"), "__secure-")
	if isBlank(value) || value == "1" || containsAny(name, "consent", "csrf", "xsrf", "gdpr", "redirect", "return", "refer", "url") {
		return false
	}
	return glob.Any(sessionCookies, name) || len(value) >= minSecret && containsAny(name, sessionWords...) && !containsAny(php.Unescape(value, false), "://", "{")
}

// isIdentityHeader takes a canonical name.
func isIdentityHeader(name string) bool {
	switch name {
	case "Accept", "Accept-Encoding", "Accept-Language", "Cache-Control", "Connection", "Content-Length", "Content-Type",
		"Cookie", "Origin", "Referer", "User-Agent", "Proxy-Authorization":
		return false
	}
	if strings.HasPrefix(name, "Sec-") {
		return false
	}
	name = php.Lower(name)
	// These name the request, not who sent it, and change with each retry.
	if containsAny(name, "idempotency", "request-uuid", "request-guid", "request-uid", "trace", "correlation") {
		return false
	}
	return containsAny(name, identityWords...)
}

var dashRemover = strings.NewReplacer("-", "", "_", "")

func isLoginHeader(name, value string) bool {
	return !isBlank(value) && glob.Any(loginHeaders, dashRemover.Replace(strings.TrimPrefix(php.Lower(name), "x-")))
}
