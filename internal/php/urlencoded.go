package php

import (
	"iter"
	"strconv"
	"strings"
)

// Unescape decodes %XX, and + too if plus is set. A % that starts no escape stays.
func Unescape(s string, plus bool) string {
	if strings.IndexByte(s, '%') < 0 && (!plus || strings.IndexByte(s, '+') < 0) {
		return s
	}
	b := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '+' && plus {
			c = ' '
		} else if c == '%' && i+2 < len(s) && isHex(s[i+1]) && isHex(s[i+2]) {
			n, _ := strconv.ParseUint(s[i+1:i+3], 16, 8)
			c, i = byte(n), i+2
		}
		b = append(b, c)
	}
	return string(b)
}

func isHex(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'f' }

// Pairs yields the decoded name and the raw value of each field of a query or
// an urlencoded form.
func Pairs(text string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for pair := range strings.SplitSeq(text, "&") {
			name, value, _ := strings.Cut(pair, "=")
			if !yield(Unescape(name, true), value) {
				return
			}
		}
	}
}

// Cookies yields the raw name and value of each cookie in a Cookie header.
func Cookies(line string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for pair := range strings.SplitSeq(line, ";") {
			name, value, _ := strings.Cut(strings.TrimLeft(pair, spaces), "=")
			if name != "" && !yield(name, value) {
				return
			}
		}
	}
}

func urlencodedValues(text string, path []string) ([]string, error) {
	v := newVariable(path)
	for name, value := range Pairs(text) {
		if v.wants(name) {
			v.set(name, Unescape(value, true))
		}
	}
	return v.values()
}
