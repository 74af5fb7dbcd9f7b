package annotation

// The table. Each row has this form:
//
//	// Example says what it asks for.
//	Example = define(Rule{Name: "belay/example", On: []api.Kind{api.KindClaim}}, parseExample)
//
// An annotation that a manifest uses to set a field of a spec, such as
// belay/require-mount, is not stored as an annotation and has no row.
var ()
