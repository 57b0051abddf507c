package guard

import (
	"errors"

	"github.com/idemlock/idemlock/internal/glob"
	"github.com/idemlock/idemlock/internal/keytemplate"
	"github.com/idemlock/idemlock/internal/php"
)

var errNotSelected = errors.New("the rule does not apply")

// choose reports whether the rule guards the request. Of several once rules
// only the most specific is asked to, and if that one skips the request, none does.
func (req *request) choose() (selected bool, err error) {
	rule := req.rule
	if rule.Once != nil && req.once != nil && req.once.rule.Once.Rank >= rule.Once.Rank {
		return false, nil
	}
	if mine, err := req.passesOnly(rule); !mine {
		return false, err
	}
	if rule.Once != nil {
		for _, rival := range rule.Once.Rivals {
			if rival.Rule.takesMethod(req.r.Method) && rival.Matches(req.r) {
				if theirs, err := req.passesOnly(rival.Rule); theirs || err != nil {
					return false, nil
				}
			}
		}
		// An outer block's rule has gone ahead, not knowing of this one.
		if req.once != nil {
			req.once.standDown()
		}
		req.once = req
	}
	for _, s := range rule.Skip {
		if matches, _, err := req.matches(s); matches || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (req *request) passesOnly(rule *Rule) (bool, error) {
	for _, s := range rule.Only {
		if matches, readable, err := req.matches(s); err != nil || readable && !matches {
			return false, err
		}
	}
	return true, nil
}

// matches tests a selector. A request whose field cannot be read is guarded,
// whether the selector is for only or for skip.
func (req *request) matches(s Selector) (matches, readable bool, err error) {
	switch text, err := s.Template.Text(req); {
	case err == nil:
		return glob.Any(s.Values, text), true, nil
	case errors.Is(err, php.ErrDisagree):
		return false, false, err
	default:
		return false, errors.Is(err, keytemplate.ErrMissing), nil
	}
}
