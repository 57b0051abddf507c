package caddymodule

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/idemlock/idemlock/internal/policy"
)

// Success narrows which 2xx and 3xx responses count as one. Every condition
// must hold.
type Success struct {
	// Any of these statuses. 2 and 3 stand for their classes.
	Status []int `json:"status,omitempty"`

	// A regular expression that must match part of the decoded body.
	Body string `json:"body,omitempty"`

	// Paths in a JSON body, each with the values that it may have.
	JSON map[string][]string `json:"json,omitempty"`

	// Header names, each with the patterns that it may match. * stands for any text.
	Header map[string][]string `json:"header,omitempty"`
}

func successOption(to **Success) option {
	return option{segment: func(d *caddyfile.Dispenser) error {
		if d.NextArg() {
			return d.Err("success takes a block: write status, body, json or header on lines of their own inside braces")
		}
		s := &Success{JSON: map[string][]string{}, Header: map[string][]string{}}
		*to = s
		return options{
			"status": {usage: "<code>..., as in status 200 3xx", repeats: true, args: s.parseStatus},
			"body":   text("<regexp>, in quotes if it has spaces", &s.Body),
			"json":   namedValues("<path> <value>...", s.JSON),
			"header": namedValues("<name> <pattern>...", s.Header),
		}.parse(d, func() error {
			_, err := s.compile()
			return err
		})
	}}
}

func (s *Success) parseStatus(args []string) error {
	for _, arg := range args {
		status, err := strconv.Atoi(strings.TrimSuffix(arg, "xx"))
		if err != nil {
			return errUsage
		}
		s.Status = append(s.Status, status)
	}
	return nil
}

func namedValues(usage string, to map[string][]string) option {
	return option{usage: usage, repeats: true, args: func(args []string) error {
		if len(args) < 2 {
			return errUsage
		}
		to[args[0]] = append(to[args[0]], args[1:]...)
		return nil
	}}
}

// compile returns nil if s is.
func (s *Success) compile() (compiled *policy.Success, err error) {
	if s == nil {
		return nil, nil
	}
	if len(s.Status)+len(s.Body)+len(s.JSON)+len(s.Header) == 0 {
		return nil, errors.New("success has no condition: write status, body, json or header in its block")
	}
	for _, status := range s.Status {
		if status != 2 && status != 3 && (status < 200 || status > 399) {
			return nil, fmt.Errorf("status %d cannot be a success: write a 2xx or a 3xx", status)
		}
	}
	compiled = &policy.Success{Status: s.Status, JSON: s.JSON, Header: s.Header}
	if s.Body != "" {
		if compiled.Body, err = regexp.Compile(s.Body); err != nil {
			return nil, fmt.Errorf(`body: %w: write \ before a bracket that is meant as text`, err)
		}
	}
	return compiled, nil
}
