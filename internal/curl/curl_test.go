package curl_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/idemlock/idemlock/internal/curl"
)

func TestRequest(t *testing.T) {
	for args, want := range map[string]string{
		"shop":                                       "GET shop /  ",
		"-d|a=1|--data-urlencode|b=x y|shop/p":       "POST shop /p application/x-www-form-urlencoded a=1&b=x+y",
		"-G|-d|a=1|shop/p?b=2":                       "GET shop /p?b=2&a=1  ",
		"-sXPUT|--json|{}|-H|Host: other|shop":       "PUT other / application/json {}",
		"--data-raw|@x|-H|content-type: text/a|shop": "POST shop / text/a @x",
		"-d|a=1|-F|b=2|shop":                         "not both",
		"-H|Broken|shop":                             "no colon",
		"/order.php":                                 "whole URL",
	} {
		set := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags := curl.Register(set)
		if err := set.Parse(strings.Split(args, "|")); err != nil {
			t.Fatal(err)
		}
		r, err := flags.Request(set.Arg(0))
		got := fmt.Sprint(err)
		if err == nil {
			body, _ := io.ReadAll(r.Body)
			got = strings.Join([]string{r.Method, r.Host, r.RequestURI, r.Header.Get("Content-Type"), string(body)}, " ")
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}
