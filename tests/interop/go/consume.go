package main

import (
	"slices"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var consumeCases = cases{
	"tag.any-of-several":           anyOfSeveralTags,
	"tag.not-ascii":                tagsThatAreNotASCII,
	"sql.selects-by-property":      sqlSelectsByProperty,
	"group.clustering":             clustering,
	"group.broadcasting":           broadcasting,
	"order.within-queue":           orderWithinQueue,
	"pull.from-offset":             pullFromOffset,
	"offset.group-resumes":         groupResumes,
	"two-masters.group-reads-both": groupReadsBothMasters,
}

func (t *T) sendTags(tags ...string) {
	t.createTopic(1)
	for _, tag := range tags {
		t.send(t.message(tag).WithTag(tag))
	}
}

func anyOfSeveralTags(t *T) {
	t.sendTags("red", "green", "blue")
	t.startMember(subscription{selector: tags("red || blue")}).awaitBodies("red", "blue")
}

func tagsThatAreNotASCII(t *T) {
	t.sendTags("订单", "退款", "last")
	m := t.startMember(subscription{selector: tags("订单 || last")})
	eventually(func() { that(slices.Contains(m.received(), "last"), "the last message did not arrive") })
	t.differsOnApache("it trusts the Go client's hashes, which are wrong outside ASCII")
	within(10*time.Second, func() { equal("delivered bodies", []string{"last", "订单"}, sorted(m.received())) })
}

func sqlSelectsByProperty(t *T) {
	t.createTopic(1)
	t.send(with(t.message("cheap"), "price", "5"))
	t.send(t.message("bare"))
	t.send(with(t.message("wanted"), "price", "50"))
	selector := consumer.MessageSelector{Type: consumer.SQL92, Expression: "price > 10"}
	t.startMember(subscription{selector: selector}).awaitBodies("wanted")
}

func clustering(t *T) {
	t.createTopic(4)
	first, second := t.startMember(subscription{}), t.startMember(subscription{})

	// The client does not show its assignment, so rounds of one message per queue reveal it.
	eventually(func() {
		round := t.newName()
		t.sendAll([]string{round, round, round, round})
		within(2*time.Second, func() {
			equal("share of the first member", 2, count(first.received(), round))
			equal("share of the second member", 2, count(second.received(), round))
		})
	})
}

func count(bodies []string, wanted string) int {
	return len(slices.DeleteFunc(bodies, func(body string) bool { return body != wanted }))
}

func broadcasting(t *T) {
	t.createTopic(2)
	sent := t.sendAll(numbered(6))
	everything := subscription{options: []consumer.Option{consumer.WithConsumerModel(consumer.BroadCasting)}}
	first, second := t.startMember(everything), t.startMember(everything)
	first.awaitBodies(sent...)
	second.awaitBodies(sent...)
}

func orderWithinQueue(t *T) {
	t.createTopic(1)
	sent := t.sendAll(numbered(50))
	m := t.startMember(subscription{options: []consumer.Option{consumer.WithConsumerOrder(true)}})
	eventually(func() { equal("deliveries", sent, m.received()) })
}

func pullFromOffset(t *T) {
	t.createTopic(1)
	t.sendAll(numbered(5))
	puller := t.startPullConsumer(t.group, t.topic)
	queue := must(puller.GetTopicRouteInfo(t.topic))[0]

	eventually(func() {
		result := must(puller.PullFrom(background, queue, 2, 32))
		equal("status", primitive.PullFound, result.Status)
		equal("next offset", 5, result.NextBeginOffset)
		equal("maximum", 5, result.MaxOffset)
		var bodies []string
		for _, message := range primitive.DecodeMessage(result.GetBody()) {
			bodies = append(bodies, string(message.Body))
		}
		equal("bodies", numbered(5)[2:], bodies)
	})
	equal("offset at the earliest time", 0, must(puller.OffsetForTimestamp(queue, 1)))
	equal("offset in the future", 5, must(puller.OffsetForTimestamp(queue, time.Now().Add(time.Hour).UnixMilli())))
}

func groupResumes(t *T) {
	t.createTopic(1)
	first := t.startMember(subscription{})
	first.awaitBodies(t.sendAll([]string{"early 1", "early 2"})...)
	// Offsets go out unacknowledged every 5 s, from 10 s after the start, and nothing shows when.
	time.Sleep(16 * time.Second)
	succeed(first.Shutdown())

	// The client never unregisters, so only its closed connection frees the queue.
	late := t.sendAll([]string{"late 1", "late 2"})
	t.startMember(subscription{}).awaitBodies(late...)
}

func groupReadsBothMasters(t *T) {
	t.createTopic(2)
	t.sendAll(numbered(8))
	perBroker := map[string]int{}
	for _, d := range t.consumeAll(8) {
		perBroker[d.StoreHost]++
	}
	equal("messages per broker", map[string]int{t.brokers[0]: 4, t.brokers[1]: 4}, perBroker)
}
