; One robot builds a tower, with block1 at the bottom. Nothing can be unstacked, so a mistake is
; final. A wanted stack earns 100, the last one 1000; lifting block1, or a dead end, costs 100.

(defglobal
  ?*rl-portable* = TRUE
  ?*blocks* = 4
  ?*CX-RL-REWARD-EPISODE-FAILURE* = -100)

(defrule set-up
  (not (cx-rl-node))
  =>
  (bind ?blocks (create$))
  (loop-for-count (?n ?*blocks*)
    (bind ?block (sym-cat block ?n))
    (bind ?blocks ?blocks ?block)
    (assert (rl-observation (name on-table) (params ?block))
            (rl-observation (name clear) (params ?block)))
    (if (= ?n 1)
      then (assert (rl-observation (name target-on-table) (params ?block)))
      else (assert (rl-observation (name target-on) (params ?block (sym-cat block (- ?n 1)))))))
  (assert
    (rl-observable-type (type robot) (objects robot1))
    (rl-observable-type (type block) (objects ?blocks))
    (rl-observable-predicate (name on-table) (param-names b) (param-types block))
    (rl-observable-predicate (name clear) (param-names b) (param-types block))
    (rl-observable-predicate (name on) (param-names top base) (param-types block block))
    (rl-observable-predicate (name can-hold) (param-names r) (param-types robot))
    (rl-observable-predicate (name holding) (param-names r b) (param-types robot block))
    (rl-observable-predicate (name target-on) (param-names top base) (param-types block block))
    (rl-observable-predicate (name target-on-table) (param-names b) (param-types block))
    (rl-observable-action (name pickup) (param-names r b) (param-types robot block))
    (rl-observable-action (name stack) (param-names r top base) (param-types robot block block))
    (rl-observation (name can-hold) (params robot1))
    (rl-robot (name robot1))
    (cx-rl-node)))

(defrule clean-up
  ?reset <- (rl-reset-env (state USER-CLEANUP))
  =>
  (modify ?reset (state LOAD-FACTS)))

(defrule start-episode
  ?reset <- (rl-reset-env (state USER-INIT))
  =>
  (modify ?reset (state DONE)))

;;; What can be done

(defrule offer-pickup
  (rl-current-action-space (state PENDING))
  (rl-robot (name ?robot) (waiting TRUE))
  (rl-observation (name can-hold) (params ?robot))
  (rl-observation (name on-table) (params ?block))
  (rl-observation (name clear) (params ?block))
  =>
  (assert (rl-action (id (gensym*)) (name pickup) (params ?robot ?block) (assigned-to ?robot))))

(defrule offer-stack
  (rl-current-action-space (state PENDING))
  (rl-robot (name ?robot) (waiting TRUE))
  (rl-observation (name holding) (params ?robot ?top))
  (rl-observation (name clear) (params ?base&~?top))
  =>
  (assert (rl-action (id (gensym*)) (name stack) (params ?robot ?top ?base) (assigned-to ?robot))))

(defrule dead-end
  (declare (salience -5))
  (rl-current-action-space (state PENDING))
  (not (rl-action (is-finished FALSE)))
  (not (rl-episode-end))
  =>
  (assert (rl-episode-end (success FALSE))))

(defrule offers-are-complete
  (declare (salience -10))
  ?space <- (rl-current-action-space (state PENDING))
  =>
  (modify ?space (state DONE)))

(defrule ask-for-a-decision
  (cx-rl-node (mode EXECUTION))
  (not (rl-current-action-space))
  (not (rl-episode-end))
  =>
  (assert (rl-current-action-space)))

;;; What it does. These rules go first, since candidates and results are taken at salience 0.

(deffunction holds (?name $?params)
  (any-factp ((?fact rl-observation)) (and (eq ?fact:name ?name) (eq ?fact:params ?params))))

(defrule pickup
  (declare (salience 1))
  ?action <- (rl-action (name pickup) (params ?robot ?block) (is-selected TRUE) (is-finished FALSE))
  ?empty <- (rl-observation (name can-hold) (params ?robot))
  ?lying <- (rl-observation (name on-table) (params ?block))
  =>
  (retract ?empty ?lying)
  (assert (rl-observation (name holding) (params ?robot ?block)))
  (modify ?action (is-finished TRUE) (reward (if (holds target-on-table ?block) then -100 else 0))))

(defrule stack
  (declare (salience 1))
  ?action <- (rl-action (name stack) (params ?robot ?top ?base)
                        (is-selected TRUE) (is-finished FALSE))
  ?held <- (rl-observation (name holding) (params ?robot ?top))
  ?free <- (rl-observation (name clear) (params ?base))
  =>
  (retract ?held ?free)
  (assert (rl-observation (name on) (params ?top ?base))
          (rl-observation (name can-hold) (params ?robot)))
  (modify ?action (is-finished TRUE) (reward (if (holds target-on ?top ?base) then 100 else 0))))

(defrule tower-stands
  (declare (salience 1))
  ?action <- (rl-action (is-finished TRUE) (assigned-to ~nil))
  (not (rl-episode-end))
  (forall (rl-observation (name target-on) (params $?pair))
          (rl-observation (name on) (params $?pair)))
  =>
  (assert (rl-episode-end (success TRUE)))
  (modify ?action (reward 1000)))
