package php

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/idemlock/idemlock/internal/spool"
)

// maxJSONDepth is the default of json_decode.
const maxJSONDepth = 512

var errInvalidJSON = errors.New("the body is not valid JSON")

// MayBeJSON is false if the body cannot be a JSON object or list.
func MayBeJSON(body *spool.Body) bool {
	b := start(body)
	return len(b) == 0 || b[0] == '{' || b[0] == '['
}

// CheckJSON returns text without its byte order mark, if it is valid JSON
// within the nesting limit.
func CheckJSON(text string) (string, error) {
	text = strings.TrimPrefix(text, byteOrderMark)
	// This comes first because gjson validates by recursion.
	if strings.Count(text, "[")+strings.Count(text, "{") > maxJSONDepth && tooDeep(text) {
		return "", fmt.Errorf("the JSON body is nested more than %d levels deep", maxJSONDepth)
	}
	if !gjson.Valid(text) {
		return "", errInvalidJSON
	}
	return text, nil
}

func tooDeep(text string) bool {
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i += JSONStringLen(text[i:]) - 1
		case '[', '{':
			if depth++; depth > maxJSONDepth {
				return true
			}
		case ']', '}':
			depth--
		}
	}
	return false
}

// JSONStringLen returns the length, with its quotes, of the string that starts s.
func JSONStringLen(s string) int {
	for end := 1; ; end++ {
		quote := strings.IndexByte(s[end:], '"')
		if quote < 0 {
			return len(s)
		}
		end += quote
		backslashes := 0
		for s[end-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end + 1
		}
	}
}

func (r *Request) jsonValues(text string, path []string) ([]string, error) {
	if !r.jsonChecked {
		if _, err := CheckJSON(text); err != nil {
			return nil, err
		}
		r.jsonChecked = true
	}
	return collect(nil, jsonValue{gjson.Parse(strings.TrimPrefix(text, byteOrderMark))}, path)
}

type jsonValue struct{ gjson.Result }

func (v jsonValue) Scalar() (string, bool, error) {
	switch v.Type {
	case gjson.JSON:
		return "", false, nil
	case gjson.True:
		return "1", true, nil
	case gjson.Number:
		return numberText(v.Raw, v.Num), true, nil
	case gjson.String:
		// gjson gives every unpaired surrogate the same replacement.
		if strings.Contains(v.Str, "\ufffd") && strings.Contains(Lower(v.Raw), `\ud`) {
			return "", true, errors.New(`it has half of a \u surrogate pair`)
		}
	case gjson.Null, gjson.False:
	}
	return v.Str, true, nil
}

// Item takes the last of repeated members, where gjson.Get takes the first.
func (v jsonValue) Item(name string) (item jsonValue, found bool) {
	isList, index := v.IsArray(), -1
	if isList {
		var err error
		if index, err = strconv.Atoi(name); err != nil {
			return item, false
		}
	}
	v.ForEach(func(key, value gjson.Result) bool {
		if isList && int(key.Num) == index || !isList && key.Str == name {
			item, found = jsonValue{value}, true
		}
		return !isList || !found
	})
	return item, found
}

// Each yields a repeated member more than once, which can only add a lock.
func (v jsonValue) Each(f func(jsonValue) bool) {
	v.ForEach(func(_, value gjson.Result) bool { return f(jsonValue{value}) })
}
