package php

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/html/charset"

	"github.com/idemlock/idemlock/internal/spool"
)

// maxXMLDepth is libxml2's limit.
const maxXMLDepth = 256

var errInvalidXML = errors.New("the body is not well-formed XML in UTF-8 or the encoding that it declares")

// MayBeXML is false if the body starts with plain text, which no XML does in
// any encoding.
func MayBeXML(body *spool.Body) bool {
	b := start(body)
	return len(b) == 0 || b[0] == '<' || slices.ContainsFunc(b[:min(len(b), 4)], func(c byte) bool { return c == 0 || c > 127 })
}

// XMLName is a name as written, with its prefix.
func XMLName(name xml.Name) string {
	if name.Space == "" {
		return name.Local
	}
	return name.Space + ":" + name.Local
}

// WalkXML calls visit with each tag and text, and the names of the elements
// that it is in, the root first. A tag is in its own element.
func WalkXML(text string, visit func(open []string, token xml.Token)) error {
	decoder := xml.NewDecoder(strings.NewReader(strings.TrimPrefix(text, byteOrderMark)))
	decoder.CharsetReader = charset.NewReaderLabel
	var open []string
	for roots := 0; ; {
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) && roots == 1 && len(open) == 0 {
			return nil
		} else if err != nil {
			return errInvalidXML
		}
		switch t := token.(type) {
		case xml.StartElement:
			if len(open) == 0 {
				roots++
			}
			if open = append(open, XMLName(t.Name)); len(open) > maxXMLDepth {
				return fmt.Errorf("the XML body is nested more than %d levels deep", maxXMLDepth)
			}
			visit(open, t)
		case xml.EndElement:
			if len(open) == 0 || open[len(open)-1] != XMLName(t.Name) {
				return errInvalidXML
			}
			visit(open, t)
			open = open[:len(open)-1]
		case xml.CharData:
			visit(open, t)
		case xml.Directive:
			if bytes.ContainsRune(t, '[') {
				return errors.New("the XML body has a DOCTYPE with declarations, which could change its values")
			}
		}
	}
}

// xmlStep selects among the children of one name. An index of -1 takes all.
type xmlStep struct {
	name  string
	index int
}

// xmlSteps reads a path as SimpleXML would: item is $x->item[0], and item.1 is
// $x->item[1].
func xmlSteps(path []string) (steps []xmlStep, attribute string, err error) {
	indexable := false
	for i, segment := range path {
		switch name, isAttribute := strings.CutPrefix(segment, "@"); {
		case isAttribute && (i < len(path)-1 || name == ""):
			return nil, "", errors.New("an attribute comes last: write xml.order.@id")
		case isAttribute:
			attribute = name
		case segment != Wildcard && !isIndex(segment):
			steps, indexable = append(steps, xmlStep{name: segment}), true
		case !indexable:
			return nil, "", errors.New("a number or * follows the name of the repeated element: write xml.items.item.*.sku")
		case segment == Wildcard:
			steps[len(steps)-1].index, indexable = -1, false
		default:
			steps[len(steps)-1].index, _ = strconv.Atoi(segment) // too large a number matches nothing
			indexable = false
		}
	}
	return steps, attribute, nil
}

func checkXMLPath(path []string) error {
	_, _, err := xmlSteps(path)
	return err
}

// xmlSearch follows a path through a stream of tokens.
type xmlSearch struct {
	steps     []xmlStep
	attribute string
	level     int   // how many steps the open elements match
	seen      []int // by step, the children of its name so far
	before    []int // by step, len(values) when its element opened
	text      []byte
	values    []string
	err       error
}

func (s *xmlSearch) visit(open []string, token xml.Token) {
	depth := len(open) - 1
	switch t := token.(type) {
	case xml.StartElement:
		if (depth == 0 || depth == s.level+1 && s.descend(open[depth])) && s.level == len(s.steps) {
			s.readAttribute(t)
		}
	case xml.CharData:
		if depth == len(s.steps) && s.level == depth {
			s.text = append(s.text, t...)
		}
	case xml.EndElement:
		if depth == s.level && depth > 0 {
			s.ascend()
		}
	}
}

func (s *xmlSearch) descend(name string) bool {
	if s.level == len(s.steps) || name != s.steps[s.level].name {
		return false
	}
	s.seen[s.level]++
	if index := s.steps[s.level].index; index >= 0 && index != s.seen[s.level]-1 {
		return false
	}
	s.before[s.level] = len(s.values)
	s.level++
	s.seen[s.level], s.text = 0, s.text[:0]
	return true
}

func (s *xmlSearch) ascend() {
	if s.level == len(s.steps) && s.attribute == "" {
		s.add(string(s.text))
	}
	if s.level--; s.steps[s.level].index < 0 && s.before[s.level] == len(s.values) {
		s.add("") // an item without the field
	}
}

func (s *xmlSearch) readAttribute(element xml.StartElement) {
	i := slices.IndexFunc(element.Attr, func(a xml.Attr) bool { return XMLName(a.Name) == s.attribute })
	if i < 0 {
		return
	}
	// libxml2 turns these into spaces unless they were escaped, which Go hides.
	if strings.ContainsAny(element.Attr[i].Value, "\t\n\r") {
		s.err = errors.New("the attribute has a tab or a line break")
	}
	s.add(element.Attr[i].Value)
}

func (s *xmlSearch) add(value string) {
	switch {
	case strings.Contains(value, "\ufffd"):
		s.err = errInvalidXML
	case len(s.values) == MaxValues:
		s.err = errTooManyValues
	default:
		s.values = append(s.values, value)
	}
}

func xmlValues(text string, path []string) ([]string, error) {
	steps, attribute, err := xmlSteps(path)
	if err != nil {
		return nil, err
	}
	s := xmlSearch{steps: steps, attribute: attribute, seen: make([]int, len(steps)+1), before: make([]int, len(steps))}
	if err := errors.Join(WalkXML(text, s.visit), s.err); err != nil {
		return nil, err
	}
	return s.values, nil
}
