package main

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// delivery is one call of a listener. The count is copied because the client changes it afterwards.
type delivery struct {
	*primitive.MessageExt
	retries int32
	at      time.Time
}

// subscription describes a push consumer. The zero value takes all of the case's topic, in its group.
type subscription struct {
	topic, group string
	selector     consumer.MessageSelector
	options      []consumer.Option
	handle       func(delivery) consumer.ConsumeResult
}

// member is a push consumer that records what it is given.
type member struct {
	rocketmq.PushConsumer
	mutex sync.Mutex
	seen  []delivery
}

func (t *T) consumerOptions(group string, extra ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(t.resolver()), consumer.WithGroupName(group), consumer.WithInstance(t.newName()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, extra...)
}

// startPullConsumer returns a consumer that pulls only when told to.
func (t *T) startPullConsumer(group, topic string, extra ...consumer.Option) rocketmq.PullConsumer {
	puller := must(rocketmq.NewPullConsumer(t.consumerOptions(group, extra...)...))
	succeed(puller.Assign(topic, nil))
	succeed(puller.Start())
	return puller
}

func (t *T) startMember(s subscription) *member {
	options := t.consumerOptions(cmp.Or(s.group, t.group), s.options...)
	m := &member{PushConsumer: must(rocketmq.NewPushConsumer(options...))}
	listener := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		d := delivery{messages[0], messages[0].ReconsumeTimes, time.Now()}
		m.mutex.Lock()
		m.seen = append(m.seen, d)
		m.mutex.Unlock()
		if s.handle == nil {
			return consumer.ConsumeSuccess, nil
		}
		return s.handle(d), nil
	}
	succeed(m.Subscribe(cmp.Or(s.topic, t.topic), s.selector, listener))
	succeed(m.Start())
	return m
}

// consumeAll waits until a new member has been given exactly so many messages of the case's topic.
func (t *T) consumeAll(count int) []delivery {
	return t.startMember(subscription{}).await(count)
}

func tags(expression string) consumer.MessageSelector {
	return consumer.MessageSelector{Type: consumer.TAG, Expression: expression}
}

func (m *member) deliveries() []delivery {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return slices.Clone(m.seen)
}

// received returns the bodies delivered so far, in order of arrival.
func (m *member) received() []string {
	var bodies []string
	for _, d := range m.deliveries() {
		bodies = append(bodies, string(d.Body))
	}
	return bodies
}

func (m *member) await(count int) []delivery {
	eventually(func() { equal("deliveries", count, len(m.deliveries())) })
	return m.deliveries()
}

// awaitBodies waits until exactly these bodies have been delivered, in any order.
func (m *member) awaitBodies(expected ...string) {
	eventually(func() { equal("delivered bodies", sorted(expected), sorted(m.received())) })
}
