package validate

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/belay-storage/belay/api"
	"github.com/belay-storage/belay/internal/core/builtin"
	"github.com/belay-storage/belay/internal/core/layout"
)

// syntax is a rule for a name.
type syntax struct {
	pattern func() *regexp.Regexp
	limit   int
	advice  string
}

// Patterns are compiled on first use, since most commands need few of them.
func newSyntax(pattern string, limit int, advice string) syntax {
	return syntax{sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("^(?:" + pattern + ")$") }), limit, advice}
}

func (s syntax) allows(name string) bool {
	return len(name) <= s.limit && s.pattern().MatchString(name)
}

const (
	labelPattern     = `[a-z0-9]([-a-z0-9]*[a-z0-9])?`
	subdomainPattern = labelPattern + `(\.` + labelPattern + `)*`
	wordPattern      = `[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?`
	atEachEnd        = ", with a letter or digit at each end"
)

var (
	dnsLabel   = newSyntax(labelPattern, 63, "lower-case letters, digits and '-'"+atEachEnd)
	subdomain  = newSyntax(subdomainPattern, 253, "lower-case letters, digits, '-' and '.'"+atEachEnd)
	driverName = newSyntax(strings.ReplaceAll(subdomainPattern, "a-z", "A-Za-z"), 63, "letters, digits, '-' and '.'"+atEachEnd)
	word       = newSyntax(wordPattern, 63, "letters, digits, '-', '_' and '.'"+atEachEnd)
	labelKey   = newSyntax(`(`+subdomainPattern+`/)?`+wordPattern, 317, "letters, digits, '-', '_' and '.', after an optional DOMAIN/")
	dataKey    = newSyntax(`\.?[-\w][-\w.]*`, 253, "letters, digits, '-', '_' and '.', not starting with '..'")
	// A claim is also a Docker volume, so it takes Docker's names. So does a
	// workload, which may be named after its claim.
	claimName = newSyntax(`[A-Za-z0-9][-\w.]*`, 253, "letters, digits, '-', '_' and '.', starting with a letter or digit")
)

// nameRules has the kinds whose names are not DNS subdomains.
var nameRules = map[api.Kind]syntax{api.KindClaim: claimName, api.KindWorkload: claimName, api.KindDriver: driverName}

func kindNames() string {
	var names []string
	for _, kind := range api.Kinds() {
		names = append(names, string(kind))
	}
	return strings.Join(names, ", ")
}

// Ref checks that a reference is safe to use as a store key. One of a
// namespaced kind must have its namespace.
func Ref(ref api.Ref) error {
	c := checker{ref: api.Ref{Kind: ref.Kind}}
	c.identity(ref)
	return c.result()
}

// NodeName checks the name of a node.
func NodeName(name string) error {
	var c checker
	if !subdomain.allows(name) {
		c.fail("", "%.64q is not a valid node name; use at most %d %s", name, subdomain.limit, subdomain.advice)
	}
	return c.result()
}

// IsVolumeName reports whether a workload may call one of its volumes so.
func IsVolumeName(name string) bool { return dnsLabel.allows(name) }

// identity checks an object's name, and blames later faults on that object.
func (c *checker) identity(ref api.Ref) {
	// A name that could garble a terminal or a log is shown only in quotes.
	c.ref = api.Ref{}
	if text := ref.String(); ref.Name != "" && len(text) < 512 && !strings.ContainsFunc(text, unicode.IsControl) {
		c.ref = ref
	}
	const field = "metadata.name"
	switch rule, special := nameRules[ref.Kind]; {
	case special:
		c.name(field, ref.Name, rule)
	case ref.Kind == api.KindAttachment:
		if volume, node, _ := strings.Cut(ref.Name, "@"); !layout.IsHash(volume) || !subdomain.allows(node) {
			c.fail(field, "%.64q is not of the form VOLUME-ID@NODE; `belay get attachments` lists the names", ref.Name)
		}
	case slices.Contains(api.Kinds(), ref.Kind):
		c.name(field, ref.Name, subdomain)
	default:
		c.fail("kind", "%.64q is not a kind of object; use one of %s", ref.Kind, kindNames())
	}
	if ref.Kind.Namespaced() || ref.Namespace != "" {
		c.name("metadata.namespace", ref.Namespace, dnsLabel)
	}
}

func (c *checker) name(field, name string, s syntax) {
	switch {
	case name == "":
		c.fail(field, "is required")
	case !s.allows(name):
		c.fail(field, "%.64q is not a valid name; use at most %d %s", name, s.limit, s.advice)
	}
}

func (c *checker) optionalName(field, name string, s syntax) {
	if name != "" {
		c.name(field, name, s)
	}
}

func (c *checker) csiDriver(field, name string) {
	if _, builtIn := builtin.Lookup(name); builtIn {
		c.fail(field, "%q is the name of a built-in driver; give the name of a CSI driver", name)
	}
	if strings.Contains(name, "/") {
		c.fail(field, "%.64q is not a CSI driver, whose names have no '/'; give the name that the driver reports", name)
	}
	c.name(field, name, driverName)
}

// reference fills in and checks a reference that may be absent.
func (c *checker) reference(nameField, namespaceField string, ref *api.Ref, kind api.Kind, expand func(field, text string) string) {
	if ref.Name == "" && ref.Namespace == "" {
		*ref = api.Ref{}
		return
	}
	if ref.Kind != "" && ref.Kind != kind {
		c.fail(nameField, "must name a %s, not a %.64q", kind, ref.Kind)
	}
	ref.Kind = kind
	if ref.Namespace == "" {
		ref.Namespace = api.DefaultNamespace
	}
	rule := subdomain
	if kind == api.KindClaim {
		rule = claimName
	}
	c.name(nameField, expand(nameField, ref.Name), rule)
	c.name(namespaceField, expand(namespaceField, ref.Namespace), dnsLabel)
}

func verbatim(_, text string) string { return text }
