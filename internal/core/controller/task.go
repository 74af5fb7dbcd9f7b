package controller

import (
	"cmp"
	"context"
	"errors"

	"github.com/belay-storage/belay/internal/core/controller/plan"
	"github.com/belay-storage/belay/internal/core/driver"
	"github.com/belay-storage/belay/internal/core/engine"
	"github.com/belay-storage/belay/internal/core/model"
	"github.com/belay-storage/belay/internal/core/records"
	"github.com/belay-storage/belay/internal/core/store"
)

// attempt is one try at a step. It makes the call, if there is one, and then the
// writes, each provided that the controller leads and that the keys which the step
// depends on are as they were planned.
type attempt struct {
	controller *Controller
	step       plan.Step
	driver     driver.Driver
	txn        store.Txn

	effect   plan.Effect
	revision model.Revision
	// uncertain is set after a commit that may or may not have happened.
	uncertain bool
}

func (c *Controller) task(step plan.Step) engine.Task {
	a := &attempt{controller: c, step: step, txn: c.mirror.Txn(step.Writes, step.Reads...)}
	task := engine.Task{Step: step.Name, Locks: step.Locks, Commits: step.Call == nil, Run: a.run, Done: a.done}
	if step.Call != nil {
		task.Lane, a.driver = step.Call.Lane, c.driverFor(step.Call)
	}
	return task
}

func (c *Controller) driverFor(call *plan.Call) driver.Driver {
	switch {
	case call.Driver == "":
		return nil
	case call.Node == "" || call.Node == c.config.Node:
		// A call that only files a record is made also while the driver is away.
		connected := cmp.Or(c.drivers[call.Driver], new(driver.Connected))
		return records.Keep(call.Driver, connected.Driver, c.config.Records)
	default:
		return c.config.Remote(call.Node, call.Driver)
	}
}

// run is beside the engine, so it touches nothing of the controller's but its settings.
func (a *attempt) run(ctx context.Context) error {
	config := &a.controller.config
	if a.step.Call == nil {
		a.effect = plan.Apply(a.step, plan.Outcome{})
	} else {
		// A driver cannot tell who leads, and a call may come long after it was planned.
		if _, err := config.Store.Commit(ctx, store.Txn{If: a.txn.If}); err != nil {
			return err
		}
		outcome, err := call(ctx, config, a.driver, a.step)
		outcome.Failure = failureOf(err)
		a.effect = plan.Apply(a.step, outcome)
		if a.effect.Failure != nil {
			return err
		}
	}
	a.txn.Put = a.effect.Writes
	if len(a.txn.Put) == 0 {
		return nil
	}
	revision, err := config.Store.Commit(ctx, a.txn)
	a.revision = revision
	a.uncertain = err != nil && !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrRefused)
	return err
}

func (a *attempt) done(err error) {
	switch c := a.controller; {
	case c.stopped:
	case a.uncertain:
		c.resign(err)
	case err != nil:
		c.mark(c.view.Learn(plan.Apply(a.step, plan.Outcome{Failure: failureOf(err)})))
	default:
		c.update(c.mirror.Wrote(a.txn, a.revision))
		c.mark(c.view.Learn(a.effect))
	}
}

// failureOf turns an error into the planner's plain data.
func failureOf(err error) *plan.Failure {
	if err == nil {
		return nil
	}
	failure := &plan.Failure{Cause: plan.Uncertain, Message: err.Error()}
	switch code := driver.CodeOf(err); {
	case errors.Is(err, store.ErrConflict):
		failure.Cause = plan.Conflict
	case code == driver.Guarded:
		failure.Cause = plan.Guarded
	case code == driver.Unimplemented:
		failure.Cause = plan.Unimplemented
	case code == driver.InUse:
		failure.Cause = plan.InUse
	case code == driver.NotFound:
		failure.Cause = plan.NotFound
	case code == driver.Rejected, code == driver.Exhausted:
		failure.Cause, failure.Final = plan.Declined, code == driver.Rejected
	}
	return failure
}
